# A job with most kinds of block, to compare how they are read back. It places nothing.
job "blocks" {
  ui {
    description = "Every block"
    link {
      label = "Home"
      url   = "http://localhost/"
    }
  }

  affinity {
    attribute = "${node.datacenter}"
    value     = "dc1"
  }

  spread {
    attribute = "${node.datacenter}"
    target "dc1" {
      percent = 50
    }
  }

  group "g" {
    count          = 0
    shutdown_delay = "1s"

    spread {
      attribute = "${node.unique.name}"
    }

    disconnect {
      lost_after = "1m"
    }

    ephemeral_disk {
      sticky = true
    }

    volume "data" {
      type   = "host"
      source = "data"
    }

    network {
      port "http" {
        static = 8080
      }
      dns {
        servers = ["127.0.0.1"]
      }
    }

    service {
      name     = "front"
      provider = "nomad"
      port     = "http"
      meta {
        tier = "web"
      }
      check {
        type     = "http"
        path     = "/"
        interval = "5s"
        timeout  = "1s"
        check_restart {
          limit = 2
        }
      }
    }

    task "setup" {
      driver = "raw_exec"
      lifecycle {
        hook = "prestart"
      }
      config {
        command = "/bin/true"
      }
      artifact {
        source = "http://localhost/file"
      }
    }

    task "main" {
      driver = "docker"
      config {
        image = "busybox:1"
        ports = ["http"]
      }
      volume_mount {
        volume      = "data"
        destination = "/data"
      }
      template {
        data        = "text"
        destination = "local/text"
      }
      action "look" {
        command = "/bin/ls"
      }
      service {
        name     = "back"
        provider = "nomad"
        port     = "http"
        check {
          type     = "tcp"
          interval = "5s"
          timeout  = "1s"
        }
      }
    }
  }
}
