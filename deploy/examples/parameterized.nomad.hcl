# Work on request:  echo "the text" | orchctl job dispatch --meta reader=you parameterized -

job "parameterized" {
  type = "batch"

  parameterized {
    payload       = "required"
    meta_required = ["reader"]
    meta_optional = ["greeting"]
  }

  meta {
    greeting = "hello"
  }

  group "letter" {
    task "print" {
      driver = "raw_exec"

      dispatch_payload {
        file = "input/text"
      }

      config {
        command = "/bin/sh"
        args    = ["-c", "echo \"$NOMAD_META_greeting, $NOMAD_META_reader\"; cat local/input/text"]
      }

      resources {
        cpu    = 20
        memory = 32
      }
    }
  }
}
