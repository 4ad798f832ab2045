apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml

# Where `make image` pushed the image.
images:
  - name: registry.example.com/muster
    newName: registry.example.com/muster
    newTag: v0.1.0

# Demand pods name the same image, so that a policy which admits the scheduler admits them.
replacements:
  - source:
      kind: Deployment
      fieldPath: spec.template.spec.containers.[name=scheduler].image
    targets:
      - select: {kind: Deployment}
        fieldPaths: ["spec.template.spec.containers.[name=scheduler].args.[=--demand-image]"]
        options: {delimiter: "=", index: 1}

# Optional: see docs/installing.md.
# components:
#   - user-info
#   - default-scheduler
