# examples/counter. It needs the base, ../singletons, and a Secret `counter` with the key `cookie`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - counter.yaml
