# One process on every node, also on those that join later. Run it with `--var greeting=hi` to see it roll.

variable "greeting" {
  default = "hello"
}

job "everywhere" {
  type = "system"

  update {
    max_parallel     = 2
    min_healthy_time = "1s"
  }

  group "greeter" {
    task "greet" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while true; do echo \"$GREETING from $NODE\"; sleep 5; done"]
      }

      env {
        GREETING = var.greeting
        NODE     = "${node.unique.name}"
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
