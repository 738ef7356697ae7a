# A web server with a check of each kind. It needs busybox on the node.
# Remove `local/health` from its task directory, and the http check restarts it.
# `orchctl alloc status` shows the checks.

job "checked" {
  group "web" {
    network {
      port "http" {}
    }

    restart {
      delay = "1s"
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"
      tags     = ["copy-${NOMAD_ALLOC_INDEX}"]

      check {
        name     = "listens"
        type     = "tcp"
        interval = "1s"
        timeout  = "10s"
      }

      check {
        name     = "answers"
        type     = "http"
        path     = "/health"
        interval = "1s"
        timeout  = "10s"

        check_restart {
          limit = 2
          grace = "2s"
        }
      }

      check {
        name     = "has-files"
        type     = "script"
        task     = "serve"
        command  = "/bin/ls"
        args     = ["${NOMAD_TASK_DIR}"]
        interval = "1s"
        timeout  = "10s"
      }
    }

    task "serve" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo ok > local/health; exec busybox httpd -f -p $NOMAD_ADDR_http -h local"]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
