# The values that are interpolated into a task's settings.

variables in args:
  job: meta { a = "meta" }
  task: env { OWN = "own" }
  config: |
    command = "/bin/echo"
    args    = ["${NOMAD_DC}", "${NOMAD_META_a}", "${OWN}", "${FROM_AGENT}", "a${NOMAD_ALLOC_INDEX}b${NOMAD_TASK_NAME}"]
the node in args:
  config: |
    command = "/bin/echo"
    args    = ["${node.unique.name}", "${node.class}", "${attr.kernel.name}", "${meta.rack}", "${meta.with.dot}", "${meta.with-dash}"]
indexes in args:
  task: env = { "a.b" = "dot", "c-d" = "dash" }
  config: |
    command = "/bin/echo"
    args    = ["${meta["rack"]}", "${env["a.b"]}", "${env["c-d"]}", "${node["datacenter"]}"]
more indexes in args:
  config: |
    command = "/bin/echo"
    args    = ["${attr["kernel"]["name"]}", "${node.unique["name"]}", "${env.NOMAD_DC}"]
dots and dashes in args:
  task: |
    env = { "a.b" = "dot", "c-d" = "dash" }
    meta = { "e.f" = "meta" }
  config: |
    command = "/bin/echo"
    args    = ["${a.b}", "${c-d}", "${NOMAD_META_e.f}"]
a dash in a name in args:
  task: meta = { "a-b" = "meta" }
  config: |
    command = "/bin/echo"
    args    = ["${NOMAD_META_a-b}"]
  fails: true
  orch: |
    meta
an unknown variable in args:
  config: |
    command = "/bin/echo"
    args    = ["${NOTHING}"]
  fails: true
unknown meta of the node in args:
  config: |
    command = "/bin/echo"
    args    = ["${meta.none}"]
  fails: true
escapes in args:
  config: |
    command = "/bin/echo"
    args    = ["$${NOMAD_DC}", "$$${NOMAD_DC}", "$$${NOTHING}", "$NOMAD_DC", "$$", "$"]
a shell's default in args:
  sh: echo $$${NOTHING:-default} $$${#NOMAD_DC}
a shell's default with one escape:
  sh: echo $${NOTHING:-default}
  fails: true
  orch: |
    default
percent signs in args:
  config: |
    command = "/bin/echo"
    args    = ["100%", "%%", "%%%{http_code}"]
a directive with one escape in args:
  config: |
    command = "/bin/echo"
    args    = ["%%{http_code}"]
  fails: true
  orch: |
    %{http_code}
a condition that the node decides:
  config: |
    command = "/bin/echo"
    args    = ["$${NOMAD_ALLOC_INDEX == \"0\" ? \"first\" : \"other\"}"]
a sum that the node works out:
  config: |
    command = "/bin/echo"
    args    = ["$${NOMAD_ALLOC_INDEX + 1}", "-Xmx$${NOMAD_MEMORY_LIMIT * 3 / 4}m"]
a function that the node calls:
  config: |
    command = "/bin/echo"
    args    = ["$${upper(NOMAD_DC)}", "$${substr(NOMAD_JOB_ID, 0, 2)}", "$${max(1, 2)}"]
more functions that the node calls:
  config: |
    command = "/bin/echo"
    args    = ["$${int(NOMAD_MEMORY_LIMIT * 0.755)}", "$${strlen(node.class)}", "$${jsonencode([NOMAD_DC])}", "$${hasindex([1], 1)}", "$${coalesce(lower(\"A\"))}"]
a port that the group lacks in args:
  fails: true
  sh: echo ${NOMAD_PORT_none}
a directive that the node follows:
  config: |
    command = "/bin/echo"
    args    = ["%%{ if meta.rack == \"r1\" }near%%{ else }far%%{ endif }"]
spaces in a reference in args:
  config: |
    command = "/bin/echo"
    args    = ["$${ NOMAD_DC }"]
a value that holds a reference in args:
  task: env { A = "$$${NOMAD_DC}" }
  config: |
    command = "/bin/echo"
    args    = ["${A}"]
empty and odd args:
  config: |
    command = "/usr/bin/printf"
    args    = ["[%s]", "", " ", "a b", 1, 1.5, true, "é\n"]
a variable in the command:
  task: env { BIN = "/bin" }
  config: |
    command = "${BIN}/echo"
    args    = ["ran"]
a command on the path:
  config: |
    command = "echo"
    args    = ["ran"]
a command on the task's own path:
  task: |
    env { PATH = "${NOMAD_TASK_DIR}/bin:/usr/bin:/bin" }
    template {
      data        = "#!/bin/sh\necho ran"
      destination = "local/bin/own"
      perms       = "755"
    }
  config: command = "own"
  fails: true
  orch: |
    ran
a command in local:
  task: |
    template {
      data        = "#!/bin/sh\necho ran $0"
      destination = "local/own"
    }
  config: command = "own"
a command by its relative path:
  task: |
    template {
      data        = "#!/bin/sh\necho ran $0"
      destination = "local/own"
    }
  config: command = "local/own"
a command with spaces in it:
  fails: true
  config: command = "/bin/echo a"
a working directory:
  config: work_dir = "${NOMAD_ALLOC_DIR}/data"
  sh: pwd
an empty working directory:
  config: work_dir = ""
  sh: pwd
the adjustment for the memory killer:
  config: oom_score_adj = 500
  sh: cat /proc/self/oom_score_adj
a task's umask, input and blocked signals:
  sh: umask; cat; grep ^SigBlk /proc/self/status
a variable in the user:
  task: |
    env { WHO = "nobody" }
    user = "${WHO}"
  sh: id -un
  fails: true
a variable in a template's destination:
  task: |
    meta { name = "named" }
    template {
      data        = "text"
      destination = "local/${NOMAD_META_name}-${node.datacenter}"
    }
  sh: ls local
an unknown variable in a template's destination:
  task: |
    template {
      data        = "text"
      destination = "local/${NOTHING}"
    }
  sh: ls local
templates in each folder:
  task: |
    dynamic "template" {
      for_each = ["${NOMAD_TASK_DIR}/f1", "${NOMAD_SECRETS_DIR}/f2", "${NOMAD_ALLOC_DIR}/f3", "/etc/f4", "f5", "../alloc/f6", "alloc/f7", "/local/f8"]
      content {
        data        = "text"
        destination = template.value
      }
    }
  sh: find .. -name 'f[0-9]' | sort
a variable in a payload's file:
  job: parameterized { payload = "required" }
  task: dispatch_payload { file = "in-${NOMAD_ALLOC_INDEX}" }
  dispatch: '{"Payload": "aGVsbG8K"}'
  sh: ls local
a task's folders:
  sh: find .. -maxdepth 2 -type d | sort
the modes of a task's folders:
  sh: stat -c '%n %a' local tmp secrets ../alloc
  orch: |
    local 755
    tmp 755
    secrets 700
    ../alloc 1777
another user writes to every folder:
  task: user = "nobody"
  sh: for folder in . local tmp secrets ../alloc ../alloc/data ../alloc/tmp; do touch $folder/file && echo $folder; done; true
a service that names variables:
  task: |
    env { OWN = "own" }
    meta { m = "meta" }
    service {
      name     = "$JOB-${NOMAD_META_m}"
      provider = "nomad"
      address  = "10.0.0.${NOMAD_ALLOC_INDEX}"
      tags     = ["${OWN}", "${node.datacenter}", "${NOMAD_ALLOC_INDEX}", "${NOTHING}", "$$${OWN}", "${FROM_AGENT}", "${NOMAD_TASK_DIR}"]
    }
  sh: &tags until busybox wget -qO- $API/v1/allocation/$NOMAD_ALLOC_ID/services | grep -oE '"(ServiceName|Address)":"[^"]*"|"Port":[0-9]*|"Tags":[^]]*' >found; do sleep 0.1; done; sort found
a service that names a template's variables:
  task: |
    template {
      data        = "HOST=shop.test\nADDRESS=127.0.0.2"
      destination = "local/env"
      env         = true
    }
    service {
      name     = "$JOB"
      provider = "nomad"
      address  = "${ADDRESS}"
      tags     = ["host=${HOST}"]
    }
  sh: *tags
a group's service that names variables:
  job: meta { m = "meta" }
  group: |
    network {
      port "my-port" { static = 8020 }
    }
    service {
      name     = "$JOB"
      provider = "nomad"
      port     = "my-port"
      tags     = ["${NOMAD_META_m}", "${NOMAD_PORT_my_port}", "${NOMAD_GROUP_NAME}", "${NOMAD_TASK_NAME}", "${meta.rack}", "${NOMAD_CPU_LIMIT}", "${NOMAD_TASK_DIR}"]
    }
  sh: *tags
a variable in a service's port:
  group: |
    network {
      port "r1" { static = 8021 }
    }
  task: |
    service {
      name     = "$JOB"
      provider = "nomad"
      port     = "${meta.rack}"
    }
  sh: *tags
  fails: true
a variable in a group's service's port:
  group: |
    network {
      port "r1" { static = 8022 }
    }
    service {
      name     = "$JOB"
      provider = "nomad"
      port     = "${meta.rack}"
    }
  sh: *tags
a service's name from its task and group:
  task: |
    service {
      name     = "${JOB}-${TASKGROUP}-${TASK}-${BASE}"
      provider = "nomad"
      address  = "db.test"
    }
  sh: *tags
a service with no port:
  task: |
    service {
      name     = "$JOB"
      provider = "nomad"
    }
  sh: *tags
  orch: |
    "Address":"127.0.0.1"
    "Port":0
    "ServiceName":"$JOB"
    "Tags":[
a variable in a volume's destination:
  driver: exec
  group: |
    volume "v" {
      type   = "host"
      source = "data"
    }
  task: |
    volume_mount {
      volume      = "v"
      destination = "${NOMAD_TASK_DIR}/${meta.rack}"
    }
  sh: cat /local/r1/file
a variable in a mount's volume:
  driver: exec
  group: |
    volume "r1" {
      type   = "host"
      source = "data"
    }
  task: |
    volume_mount {
      volume      = "${meta.rack}"
      destination = "/v"
    }
  sh: cat /v/file
  fails: true
a mount under raw_exec:
  group: |
    volume "v" {
      type   = "host"
      source = "data"
    }
  task: |
    volume_mount {
      volume      = "v"
      destination = "/v"
    }
  sh: echo ran
  fails: true
an unknown variable in dns:
  driver: exec
  group: |
    network {
      dns { servers = ["${attr.none}", "10.99.1.1"] }
    }
  sh: grep ^nameserver /etc/resolv.conf
  fails: true
a user with a group:
  task: user = "nobody:nogroup"
  sh: id -u
  fails: true
a script without an interpreter:
  task: |
    template {
      data        = "echo ran"
      destination = "local/own"
    }
  config: command = "local/own"
  fails: true
a variable in a template's source:
  task: |
    artifact {
      source      = "http://127.0.0.1/plain.txt"
      destination = "local/${meta.rack}"
    }
    template {
      source      = "${NOMAD_TASK_DIR}/${meta.rack}/plain.txt"
      destination = "local/out"
    }
  sh: cat local/out
a template's variable in another's destination:
  task: |
    template {
      data        = "NAME=named"
      destination = "local/env"
      env         = true
    }
    template {
      data        = "{{ env \"NAME\" }}"
      destination = "local/${NAME}"
    }
  sh: grep -r '' local | sort
null and empty in raw_exec:
  config: |
    command        = "/bin/pwd"
    args           = null
    denied_envvars = []
    oom_score_adj  = 0
    cgroup_v2_override = ""
a variable in denied_envvars:
  config: denied_envvars = ["FROM_${NOMAD_META_a}"]
  task: meta { a = "AGENT" }
  sh: vars ^FROM; echo end
an empty user:
  task: user = ""
  sh: id -u
raw_exec runs a script from the shared folder:
  task: |
    template {
      data        = "#!/bin/sh\necho ran $0"
      destination = "../alloc/own"
    }
  config: command = "${NOMAD_ALLOC_DIR}/own"
raw_exec runs a script by a path that climbs:
  task: |
    template {
      data        = "#!/bin/sh\necho ran"
      destination = "../alloc/own"
    }
  config: command = "../alloc/own"
the name that a program is called by:
  config: |
    command = "sh"
    args    = ["-c", "tr '\\0' '\\n' </proc/$$/cmdline | head -1"]
a user by number:
  task: user = "65534"
  sh: id -u
  fails: true
  orch: |
    65534
