# A Spark job with two executors, written out as spark-submit would create it, so that kubectl alone can run it.
# To run it again, delete the pod and apply this again.
apiVersion: v1
kind: Namespace
metadata:
  name: spark-pi
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spark
  namespace: spark-pi
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spark
  namespace: spark-pi
rules:
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims, pods, services]
    verbs: [create, delete, deletecollection, get, list, patch, update, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spark
  namespace: spark-pi
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spark}
subjects:
  - {kind: ServiceAccount, name: spark, namespace: spark-pi}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pi-conf
  namespace: spark-pi
data:
  spark.properties: |
    spark.kubernetes.scheduler.name=muster
    spark.executor.instances=2
    spark.executor.cores=1
    spark.executor.memory=512m

    spark.app.name=pi
    spark.app.id=spark-pi
    spark.master=k8s://https://kubernetes.default.svc
    spark.submit.deployMode=cluster
    spark.driver.host=pi-driver.spark-pi.svc
    spark.driver.port=7078
    spark.driver.blockManager.port=7079
    spark.kubernetes.submitInDriver=true
    spark.kubernetes.resource.type=python
    spark.kubernetes.memoryOverheadFactor=0.4
    spark.kubernetes.namespace=spark-pi
    spark.kubernetes.driver.pod.name=pi-driver
    spark.kubernetes.container.image=apache/spark:4.1.2
    spark.kubernetes.authenticate.driver.serviceAccountName=spark
---
apiVersion: v1
kind: Service
metadata:
  name: pi-driver
  namespace: spark-pi
spec:
  clusterIP: None
  selector: {spark-app-selector: spark-pi, spark-role: driver}
  ports:
    - {name: driver-rpc-port, port: 7078}
    - {name: blockmanager, port: 7079}
---
apiVersion: v1
kind: Pod
metadata:
  name: pi-driver
  namespace: spark-pi
  labels:
    muster.dev/queue: root.ads.batch
    spark-role: driver
    spark-app-name: pi
    spark-app-selector: spark-pi
spec:
  schedulerName: muster
  serviceAccountName: spark
  restartPolicy: Never
  containers:
    - name: spark-kubernetes-driver
      image: apache/spark:4.1.2
      args:
        - driver
        - --properties-file
        - /opt/spark/conf/spark.properties
        - --class
        - org.apache.spark.deploy.PythonRunner
        - local:///opt/spark/examples/src/main/python/pi.py
        - "10"
      env:
        - {name: SPARK_CONF_DIR, value: /opt/spark/conf}
        - {name: SPARK_DRIVER_BIND_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      resources:
        requests: {cpu: "1", memory: 1433Mi}
        limits: {memory: 1433Mi}
      volumeMounts:
        - {name: spark-conf-volume-driver, mountPath: /opt/spark/conf}
  volumes:
    - name: spark-conf-volume-driver
      configMap: {name: pi-conf}
