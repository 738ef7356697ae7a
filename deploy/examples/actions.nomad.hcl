# A task with a command that users can run inside it: orchctl job action actions greet
job "actions" {
  group "app" {
    task "app" {
      driver = "raw_exec"

      config {
        command = "/bin/sleep"
        args    = ["86400"]
      }

      action "greet" {
        command = "/bin/sh"
        args    = ["-c", "echo hello from $NOMAD_ALLOC_NAME"]
      }

      resources {
        cpu    = 10
        memory = 32
      }
    }
  }
}
