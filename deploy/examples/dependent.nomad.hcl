# A service that starts only once prerequisite.nomad.hcl has completed. The two can be submitted in either order.

job "dependent" {
  dependency "prerequisite" {
    condition = "complete"
  }

  update {
    min_healthy_time = "1s"
  }

  group "app" {
    task "serve" {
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
