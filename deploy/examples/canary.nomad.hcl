# A service with at most one copy in each rack, whose new versions wait for you. It needs nodes in three racks, as with
# `orchd node --meta rack=a`, so that a canary or a drained copy has somewhere to go.
#
#   orchctl job run canary.nomad.hcl
#   orchctl job run --detach --var release=2 canary.nomad.hcl
#   orchctl job promote canary
#   orchctl node drain --enable NODE

variable "release" {
  default = "1"
}

job "canary" {
  constraint {
    distinct_property = "${meta.rack}"
  }

  group "worker" {
    count = 2

    update {
      canary           = 1
      min_healthy_time = "1s"
    }

    migrate {
      min_healthy_time = "1s"
    }

    # A copy that has used up its restarts is rescheduled on another node.
    reschedule {
      delay     = "10s"
      max_delay = "5m"
    }

    # A node that is cut off stops its copy, and only then is the copy replaced.
    disconnect {
      stop_on_client_after = "2m"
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
