# Two copies of a process that greets every few seconds. Read what they say with `orchctl alloc logs`.

variable "greeting" {
  type    = string
  default = "hello"
}

job "hello" {
  group "greeter" {
    count = 2

    task "greet" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while true; do echo \"$GREETING from $NOMAD_ALLOC_NAME\"; sleep 5; done"]
      }

      env {
        GREETING = var.greeting
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
