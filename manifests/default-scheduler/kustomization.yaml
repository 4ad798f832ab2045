# Gives Muster the pods that name no scheduler, in namespaces labelled muster.dev/default-scheduler=true.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
