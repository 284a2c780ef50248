"""The objects that run the keeper's code: the sidecar, the gate, the CronJobs and recovery."""
