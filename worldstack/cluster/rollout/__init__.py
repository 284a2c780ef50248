"""What happens around a workload's update: migrations, handovers and readiness."""
