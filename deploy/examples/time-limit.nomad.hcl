# Batch work that hangs, and is stopped when its time is up.

job "time-limit" {
  type = "batch"

  group "work" {
    max_run_duration = "2s"

    task "hang" {
      driver = "raw_exec"

      config {
        command = "/bin/sleep"
        args    = ["600"]
      }

      resources {
        cpu    = 20
        memory = 32
      }
    }
  }
}
