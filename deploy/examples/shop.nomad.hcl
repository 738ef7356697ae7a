# A proxy, a web service and a store that find each other through the catalog. It is made for the compose cluster, whose
# nodes have busybox:
#
#   orchctl var put nomad/jobs/shop/web greeting=Welcome
#   orchctl job run shop.nomad.hcl
#   docker exec orch-node2-1 wget -qO- http://node1:8080/
#
# Put another greeting, and the web service is restarted with it.
job "shop" {
  # The store serves the list of stock, and the web service's program as an archive.
  group "store" {
    constraint {
      attribute = "${node.unique.name}"
      value     = "node1"
    }

    network {
      port "http" { static = 8081 }
    }

    service {
      name     = "store"
      provider = "nomad"
      port     = "http"
    }

    task "store" {
      driver = "raw_exec"

      template {
        destination = "local/stock"
        data        = "3 apples"
      }

      template {
        destination = "local/cgi-bin/index.cgi"
        perms       = "755"
        data        = <<-EOT
          #!/bin/sh
          printf 'Content-Type: text/plain\r\n\r\n'
          echo "$GREETING, we have $(wget -qO- "http://$STORE/stock")"
        EOT
      }

      config {
        command = "/bin/sh"
        args    = ["-c", "cd local && tar -czf web.tar.gz cgi-bin && exec httpd -f -p $NOMAD_PORT_http"]
      }
    }
  }

  group "web" {
    count = 2

    network {
      port "http" {}
    }

    service {
      name = "web"
      port = "http"

      check {
        type     = "http"
        path     = "/"
        interval = "2s"
        timeout  = "2s"
      }
    }

    # The artifact is not there until the store is up.
    restart {
      attempts = 30
      delay    = "2s"
      interval = "2m"
      mode     = "delay"
    }

    task "web" {
      driver = "raw_exec"

      artifact {
        source = "http://node1:8081/web.tar.gz"
      }

      template {
        destination = "secrets/env"
        env         = true
        splay       = "2s"
        data        = <<-EOT
          GREETING={{ with nomadVar "nomad/jobs/shop/web" }}{{ .greeting | toJSON }}{{ end }}
          {{ range nomadService "store" }}STORE={{ .Address }}:{{ .Port }}{{ end }}
        EOT
      }

      config {
        command = "httpd"
        args    = ["-f", "-p", "${NOMAD_PORT_http}", "-h", "local"]
      }
    }
  }

  # The proxy forwards each connection to a healthy copy of the web service.
  group "proxy" {
    constraint {
      attribute = "${node.unique.name}"
      value     = "node1"
    }

    network {
      port "http" { static = 8080 }
    }

    task "proxy" {
      driver = "raw_exec"

      template {
        destination = "local/forward"
        perms       = "755"
        change_mode = "noop"
        data        = <<-EOT
          #!/bin/sh
          exec nc $(shuf -n 1 -e {{ range service "web" }} '{{ .Address }} {{ .Port }}'{{ end }})
        EOT
      }

      config {
        command = "nc"
        args    = ["-ll", "-p", "${NOMAD_PORT_http}", "-e", "local/forward"]
      }
    }
  }
}
