# Work that cannot wait. It gets a core to itself, on a Linux node, and never two copies on one. If no node has
# capacity, it preempts allocs of a lower priority, once preemption is enabled for batch jobs:
#
#   orchctl operator preemption --enable batch

job "urgent" {
  type     = "batch"
  priority = 80

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  constraint {
    distinct_hosts = true
  }

  group "report" {
    task "sum" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "echo \"given $NOMAD_CPU_CORES\"; grep Cpus_allowed_list /proc/self/status"]
      }

      resources {
        cores  = 1
        memory = 256
      }
    }
  }
}
