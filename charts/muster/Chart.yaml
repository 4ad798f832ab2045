apiVersion: v2
name: muster
description: A gang scheduler for Apache Spark, with hierarchical queues
type: application
version: 0.1.0
appVersion: v0.1.0
keywords: [scheduler, spark, gang, queues, yunikorn]
annotations:
  licenses: Apache-2.0
