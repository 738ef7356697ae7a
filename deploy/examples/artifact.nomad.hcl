# Fetches an archive, and runs the program `hello` that is in it:
#
#   orchctl job run --var url=https://example.com/hello.tar.gz --var checksum=sha256:... artifact.nomad.hcl
variable "url" {
  default = "https://example.com/hello.tar.gz"
}

variable "checksum" {
  default = ""
}

job "artifact" {
  type = "batch"

  group "hello" {
    task "hello" {
      driver = "raw_exec"

      artifact {
        source      = var.url
        destination = "local/bin"

        options {
          checksum = var.checksum
        }
      }

      config {
        command = "local/bin/hello"
      }
    }
  }
}
