# Waits for a variable, and prints the instances of the service `backend` each time that they change:
#
#   orchctl var put nomad/jobs/template greeting=hello
job "template" {
  group "watcher" {
    task "watcher" {
      driver = "raw_exec"

      # A change to the variable restarts the task.
      template {
        destination = "secrets/env"
        env         = true
        data        = <<-EOT
          GREETING={{ with nomadVar "nomad/jobs/template" }}{{ .greeting | toJSON }}{{ end }}
        EOT
      }

      # A change in the catalog only signals the task.
      template {
        destination   = "local/backends"
        change_mode   = "signal"
        change_signal = "SIGHUP"
        splay         = "1s"
        data          = "{{ range nomadService `backend` }} {{ .Address }}:{{ .Port }}{{ end }}"
      }

      config {
        command = "/bin/sh"
        args = ["-c", <<-EOT
          show() { echo "$GREETING:$(cat local/backends)"; }
          trap show HUP
          show
          while sleep 1; do :; done
        EOT
        ]
      }
    }
  }
}
