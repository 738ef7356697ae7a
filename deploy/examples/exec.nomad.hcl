# A task that shows how little of its host it can see. Its node must run as root.

job "exec-hello" {
  type = "batch"

  group "visitor" {
    task "look-around" {
      driver = "exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "id; ls /; echo processes: /proc/[0-9]*"]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
