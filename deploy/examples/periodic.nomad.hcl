# A report on each weekday morning in New York. `orchctl job periodic force periodic` launches one now.

job "periodic" {
  type = "batch"

  periodic {
    crons            = ["30 6 * * MON-FRI"]
    time_zone        = "America/New_York"
    prohibit_overlap = true
  }

  group "report" {
    task "write" {
      driver = "raw_exec"

      config {
        command = "/bin/echo"
        args    = ["a report by ${NOMAD_JOB_PARENT_ID}"]
      }

      resources {
        cpu    = 20
        memory = 32
      }
    }
  }
}
