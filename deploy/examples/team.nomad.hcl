# A team's job, in its own namespace and on its own nodes. It needs both:
#
#   orchctl namespace apply search
#   orchd node --node-pool indexers ...

job "team" {
  namespace = "search"
  node_pool = "indexers"

  group "indexer" {
    update {
      min_healthy_time = "1s"
    }

    task "index" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo \"$NOMAD_NAMESPACE on ${node.pool}\"; while true; do sleep 5; done"]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
