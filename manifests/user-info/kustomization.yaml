# Takes a pod's user from yunikorn.apache.org/user.info, with the policy that keeps that annotation honest.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
patches:
  - target: {kind: Deployment, name: muster}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --trust-user-info}
