# Four copies that are spread evenly across the datacenters, prefer nodes of the class "fast", keep their files when
# they are replaced, and are not marked lost until their node has been disconnected for an hour.

job "placement" {
  group "cache" {
    count = 4

    spread {
      attribute = "${node.datacenter}"
      weight    = 100
    }

    affinity {
      attribute = "${node.class}"
      value     = "fast"
      weight    = 20
    }

    ephemeral_disk {
      sticky = true
    }

    disconnect {
      lost_after = "1h"
    }

    update {
      min_healthy_time = "1s"
    }

    task "keep" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "date >> \"$NOMAD_ALLOC_DIR/data/starts\"; while true; do sleep 5; done"]
      }

      resources {
        cpu        = 50
        memory     = 32
        memory_max = 64
      }
    }
  }
}
