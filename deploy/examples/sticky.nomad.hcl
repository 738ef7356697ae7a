# Each alloc adds its id to a list that it takes over from the one before, on whichever node that ran.
# Try `orchctl alloc stop`, and read the replacement's logs.

job "sticky" {
  group "diary" {
    ephemeral_disk {
      sticky  = true
      migrate = true
    }

    task "write" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "cd $NOMAD_ALLOC_DIR/data; echo $NOMAD_SHORT_ALLOC_ID >> list; echo $(cat list); exec sleep 600"]
      }

      resources {
        cpu    = 20
        memory = 32
      }
    }
  }
}
