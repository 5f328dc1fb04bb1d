kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
    # With one control plane there is nothing to elect, and the controllers outlive a restart of the API server.
    kubeadmConfigPatches:
      - |
        kind: ClusterConfiguration
        controllerManager:
          extraArgs: {leader-elect: "false"}
        scheduler:
          extraArgs: {leader-elect: "false"}
  - role: worker
  - role: worker
