# The settings of the template block, and the files that it reads variables from.

a signal that is not named:
  task: |
    template {
      data        = "x"
      destination = "local/a"
      change_mode = "signal"
    }
  sh: cat local/a

a signal cannot change variables:
  task: |
    template {
      data        = "A=1"
      destination = "local/a"
      change_mode = "signal"
      env         = true
    }
  sh: cat local/a
  fails: true

other delimiters:
  task: |
    template {
      data            = "{{ a }} [[ 1 -]] [[/* c */]]<[[- `]]` ]]>"
      destination     = "local/a"
      left_delimiter  = "[["
      right_delimiter = "]]"
    }
    template {
      data            = "(% print (1) %) %% }}"
      destination     = "local/b"
      left_delimiter  = "(%"
      right_delimiter = "%)"
    }
  sh: cat local/a local/b

the modes and owners of files:
  task: |
    template {
      data        = "x"
      destination = "local/default"
    }
    template {
      data        = "x"
      destination = "local/deep/er/own"
      perms       = "0750"
      uid         = 5
      gid         = 6
    }
    template {
      data        = "x"
      destination = "secrets/zero"
      perms       = "0"
    }
  sh: stat -c '%a %u %g' local/default local/deep/er/own secrets/zero

output that is empty:
  template: "{{/* nothing */}}"
  sh: wc -c <local/out

error_on_missing_key and a key that is there:
  task: |
    template {
      data                 = "{{ $m := parseJSON `{\"a\":null}` }}{{ $m.a }} {{ index $m `b` }}"
      destination          = "local/a"
      error_on_missing_key = true
    }
  sh: cat local/a

error_on_missing_key and an item that is absent:
  variables: {"nomad/jobs/$JOB": {user: app}}
  task: |
    template {
      data                 = "{{ with nomadVar `nomad/jobs/$JOB` }}{{ .absent }}{{ end }}"
      destination          = "local/a"
      error_on_missing_key = true
    }
  sh: cat local/a
  fails: true

a source that is not text:
  job: |
    parameterized {}
  dispatch: '{"Payload": "Y2Fm6SB7eyAi6SIgfCBsZW4gfX0="}'
  task: |
    dispatch_payload {
      file = "in"
    }
    template {
      source      = "local/in"
      destination = "local/a"
    }
  sh: cat local/a

a file that is not text:
  job: |
    parameterized {}
  dispatch: '{"Payload": "/u3+7Q=="}'
  task: |
    dispatch_payload {
      file = "in"
    }
  template: |
    {{ file (print (env "NOMAD_TASK_DIR") "/in") | base64Encode }} [{{ file "" }}]

an env file's quotes:
  task: |
    template {
      data        = <<-EOT
        X1='x y' # a comment
        X2="a\n\t\"\\\/\u00e9\ud83d\ude00#"
        X3=a"b c"'\n'd
        X4=a\nb#c
        X5= a  b  # c
        X6=""
        X7=
        X8=a ""
        X9=a=b $X1 é
      EOT
      destination = "local/env"
      env         = true
    }
  sh: printf '[%s]\n' "$X1" "$X2" "$X3" "$X4" "$X5" "$X6" "$X7" "$X8" "$X9"

an env file's names and lines:
  task: |
    template {
      data        = "# c\r\n\r\n  export XA = 1\r\nXB=1\nXB=2\nX.c=3\nX/d=4\n_x=5\n#{{ \"\\xff\" }}"
      destination = "secrets/env"
      env         = true
    }
  sh: vars '^(X[AB./]|_x)'

env files win over env, and the last over the first:
  task: |
    env {
      A = "env"
      B = "env"
      C = "env"
    }
    template {
      data        = "A=first\nB=first"
      destination = "local/z"
      env         = true
    }
    template {
      data        = "B=last\nD={{ env `A` }}"
      destination = "local/a"
      env         = true
    }
  sh: echo "$A $B $C $D"

toJSON quotes a value for an env file:
  variables: {"nomad/jobs/$JOB": {pass: "a \"b\" #<\\ \n'"}}
  task: |
    template {
      data        = "A={{ with nomadVar `nomad/jobs/$JOB` }}{{ toJSON .pass }}{{ end }}"
      destination = "secrets/env"
      env         = true
    }
  sh: printf '[%s]' "$A"

an env file with a line that sets nothing:
  task: |
    template {
      data        = "A=1\nB"
      destination = "local/env"
      env         = true
    }
  sh: echo "$A"
  fails: true

an env file with a quote over two lines:
  task: |
    template {
      data        = "A=\"1\n2\""
      destination = "local/env"
      env         = true
    }
  sh: echo "$A"
  fails: true
