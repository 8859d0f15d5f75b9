apiVersion: v2
name: toposched
description: A topology-aware scheduler for accelerator clusters, as an extender beside a stock kube-scheduler
type: application
kubeVersion: ">=1.30.0-0"
version: 0.2.0
appVersion: 0.2.0
