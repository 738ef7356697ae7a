# The batch work that dependent.nomad.hcl waits for, such as a change to a database's schema.

job "prerequisite" {
  type = "batch"

  group "schema" {
    task "migrate" {
      driver = "raw_exec"

      config {
        command = "/bin/sleep"
        args    = ["1"]
      }

      resources {
        cpu    = 20
        memory = 32
      }
    }
  }
}
