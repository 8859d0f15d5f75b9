apiVersion: v2
name: toposched
description: A topology-aware scheduler for accelerator clusters, as an extender beside a stock kube-scheduler
type: application
version: 0.1.0
appVersion: 0.1.0
