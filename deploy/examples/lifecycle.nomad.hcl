# Tasks in order. Each adds a line to `alloc/data/order`, which the last one prints.
# The leader ends once the poststart task has run, and that stops the helper and then the sidecar.

locals {
  order = "$NOMAD_ALLOC_DIR/data/order"
  tasks = {
    prepare  = { hook = "prestart", sidecar = false, script = "echo prepare >> ${local.order}" }
    proxy    = { hook = "prestart", sidecar = true, script = "exec sleep 600" }
    announce = { hook = "poststart", sidecar = false, script = "until grep -q work ${local.order}; do sleep 0.1; done; echo announce >> ${local.order}" }
    report   = { hook = "poststop", sidecar = false, script = "cat ${local.order}" }
  }
}

job "lifecycle" {
  type = "batch"

  group "steps" {
    task "work" {
      driver = "raw_exec"
      leader = true

      config {
        command = "/bin/sh"
        args    = ["-c", "echo work >> ${local.order}; until grep -q announce ${local.order}; do sleep 0.1; done"]
      }

      resources {
        cpu    = 20
        memory = 32
      }
    }

    task "helper" {
      driver         = "raw_exec"
      shutdown_delay = "1s"

      config {
        command = "/bin/sleep"
        args    = ["600"]
      }

      resources {
        cpu    = 20
        memory = 32
      }
    }

    dynamic "task" {
      for_each = local.tasks
      labels   = [task.key]

      content {
        driver = "raw_exec"

        lifecycle {
          hook    = task.value.hook
          sidecar = task.value.sidecar
        }

        config {
          command = "/bin/sh"
          args    = ["-c", task.value.script]
        }

        resources {
          cpu    = 20
          memory = 32
        }
      }
    }
  }
}
