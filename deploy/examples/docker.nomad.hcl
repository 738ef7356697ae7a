# A web server in a container. `orchctl alloc status` shows the port that it was given.

variable "image" {
  default = "busybox:1.37"
}

job "docker-hello" {
  group "web" {
    network {
      port "http" {
        to = 8080
      }
    }

    task "server" {
      driver = "docker"

      config {
        image   = var.image
        command = "/bin/sh"
        args    = ["-c", "echo hello from $NOMAD_ALLOC_NAME > /local/index.html; exec httpd -f -v -p 8080 -h /local"]
        ports   = ["http"]

        # As PID 1, httpd would ignore the stop signal.
        init = true
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
