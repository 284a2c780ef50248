apiVersion: v2
name: plain
version: 1.0.0
description: The benchmarks' baseline. Like the official chart, it makes a Deployment, a Service and a disruption budget for each instance of one shard.
