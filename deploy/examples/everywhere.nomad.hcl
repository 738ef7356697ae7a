# One process on every node, also on those that join later.

job "everywhere" {
  type = "system"

  group "greeter" {
    task "greet" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while true; do echo \"hello from $NODE\"; sleep 5; done"]
      }

      env {
        NODE = "${node.unique.name}"
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
