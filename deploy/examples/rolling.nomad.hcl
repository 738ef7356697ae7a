# A service that is updated one copy at a time, after a canary is healthy. To see a rollout:
#
#   orchctl job run rolling.nomad.hcl
#   orchctl job plan --var release=2 rolling.nomad.hcl
#   orchctl job run --var release=2 rolling.nomad.hcl

variable "release" {
  type    = string
  default = "1"
}

job "rolling" {
  update {
    max_parallel     = 1
    canary           = 1
    auto_promote     = true
    auto_revert      = true
    min_healthy_time = "1s"
  }

  group "worker" {
    count = 2

    # `orchctl job scale` and autoscalers must stay within these bounds.
    scaling {
      min = 1
      max = 4

      policy {
        cooldown = "1m"
      }
    }

    # How fast a drain may move the allocs.
    migrate {
      max_parallel     = 1
      min_healthy_time = "1s"
    }

    task "work" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while true; do echo \"release $RELEASE\"; sleep 5; done"]
      }

      env {
        RELEASE = var.release
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
