variable "release" {
  type    = string
  default = "1"
}

variable "canary" {
  type    = number
  default = 0
}

job "web" {
  meta {
    owner = "shop"
  }

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  group "app" {
    count = 1

    update {
      canary           = var.canary
      min_healthy_time = "100ms"
    }

    migrate {
      min_healthy_time = "100ms"
    }

    scaling {
      min = 0
      max = 3
    }

    network {
      port "http" {}
    }

    service {
      name     = "web"
      provider = "nomad"
      port     = "http"
      tags     = ["front"]
    }

    task "serve" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "trap 'echo hup' HUP; echo page > local/index; echo release $RELEASE; echo oops >&2; while :; do sleep 1; done"]
      }

      env {
        RELEASE = var.release
      }

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
