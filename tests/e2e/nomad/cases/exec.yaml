# What a task of the exec driver sees.

exec's variables:
  driver: exec
  sh: vars ^NOMAD_ | grep -vE 'PARENT_CGROUP|CORES'
the agent's variables under exec:
  driver: exec
  sh: echo "[$FROM_AGENT]"
  orch: '[]'
exec's group:
  driver: exec
  sh: id -g
  orch: 65534
exec's user and folders:
  driver: exec
  sh: id -u; pwd; for folder in /local /secrets /alloc /alloc/data /alloc/tmp /tmp /dev/shm; do touch $folder/file && echo $folder; done
exec writes to its root:
  driver: exec
  sh: touch /file && mkdir /folder && echo wrote
exec's devices:
  driver: exec
  sh: ls /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/ptmx /dev/stdout; ls -d /dev/mqueue /dev/pts /dev/fd
exec finds a template under etc:
  driver: exec
  task: |
    template {
      data        = "hello"
      destination = "etc/myapp/app.conf"
    }
  sh: cat /etc/myapp/app.conf; grep -c ^root /etc/passwd
exec finds a template in the place of the host's file:
  driver: exec
  task: |
    template {
      data        = "mine:x:5:"
      destination = "/etc/group"
    }
  sh: cat /etc/group
exec runs an artifact under usr:
  driver: exec
  task: |
    template {
      data        = "#!/bin/busybox sh\necho ran"
      destination = "usr/local/bin/own"
      perms       = "755"
    }
    artifact {
      source      = "http://127.0.0.1/plain.txt"
      destination = "usr/share/own"
    }
  sh: /usr/local/bin/own; cat /usr/share/own/plain.txt
exec mounts a volume under etc:
  driver: exec
  group: &volume |
    volume "v" {
      type   = "host"
      source = "data"
    }
  task: |
    volume_mount {
      volume      = "v"
      destination = "/etc/myapp"
    }
  sh: cat /etc/myapp/file
exec mounts a volume at a relative path:
  driver: exec
  group: *volume
  task: |
    volume_mount {
      volume      = "v"
      destination = "var/data"
      read_only   = true
    }
  sh: cat /var/data/file; grep ' /var/data ' /proc/mounts | grep -o ' ro,'
exec finds templates in its folders:
  driver: exec
  task: |
    dynamic "template" {
      for_each = ["${NOMAD_TASK_DIR}/f1", "${NOMAD_SECRETS_DIR}/f2", "${NOMAD_ALLOC_DIR}/f3", "/opt/f4", "f5", "../alloc/f6", "alloc/f7", "/alloc/f8", "tmp/f9"]
      content {
        data        = "text"
        destination = template.value
      }
    }
  sh: ls /f[0-9] /local/f[0-9] /secrets/f[0-9] /alloc/f[0-9] /opt/f[0-9] /tmp/f[0-9]
exec's template sees the task's folders:
  driver: exec
  template: '{{ env "NOMAD_TASK_DIR" }} {{ env "NOMAD_ALLOC_DIR" }} {{ env "NOMAD_SECRETS_DIR" }}'
exec's working directory:
  driver: exec
  config: work_dir = "/local"
  sh: pwd
exec's empty options:
  driver: exec
  config: |
    cap_add  = []
    cap_drop = []
    pid_mode = ""
    ipc_mode = ""
  sh: grep ^CapBnd /proc/self/status; echo | timeout 1 nc -l -p $((82 + NOMAD_ALLOC_INDEX)) 2>&1 | grep -c denied; true
the capabilities of exec's user:
  driver: exec
  sh: grep ^CapEff /proc/self/status | cut -f2
  orch: '0000000000000400'
exec's capabilities:
  driver: exec
  config: |
    cap_drop = ["all"]
    cap_add  = ["net_bind_service"]
  sh: grep -E '^Cap(Eff|Bnd|Amb)' /proc/self/status
exec's resolver:
  driver: exec
  group: |
    network {
      dns {
        servers  = ["10.99.1.1", "${attr.unique.network.ip-address}"]
        searches = ["${meta.rack}.test"]
        options  = ["ndots:2"]
      }
    }
  sh: grep -E '^[a-z]' /etc/resolv.conf | sort
exec's command by its name:
  driver: exec
  config: |
    command = "busybox"
    args    = ["echo", "ran"]
a variable in a capability:
  driver: exec
  config: |
    cap_add = ["${NOMAD_META_a}"]
  task: meta { a = "net_bind_service" }
  sh: echo ran
  orch: (failed)
exec's user by name:
  driver: exec
  task: user = "daemon"
  sh: id -u; touch /local/a /alloc/a /secrets/a && echo wrote
exec's hostname and proc:
  driver: exec
  sh: hostname; ls -d /proc/self /sys/kernel; cat /etc/hostname >/dev/null 2>&1; echo end
exec's payload:
  driver: exec
  job: parameterized { payload = "required" }
  task: dispatch_payload { file = "in" }
  dispatch: '{"Payload": "aGVsbG8K"}'
  sh: cat /local/in
exec runs a script from local:
  driver: exec
  task: |
    template {
      data        = "#!/bin/busybox sh\necho ran $0"
      destination = "local/own"
    }
  config: command = "local/own"
exec runs a script by NOMAD_TASK_DIR:
  driver: exec
  task: |
    template {
      data        = "#!/bin/busybox sh\necho ran $0"
      destination = "local/own"
    }
  config: command = "${NOMAD_TASK_DIR}/own"
exec runs a script from the shared folder:
  driver: exec
  task: |
    template {
      data        = "#!/bin/busybox sh\necho ran $0"
      destination = "../alloc/own"
    }
  config: command = "/alloc/own"
exec changes its artifacts, and writes beside its logs:
  driver: exec
  task: artifact { source = "http://127.0.0.1/tree.tgz" }
  sh: cat /local/top/closed/key; mkdir /local/top/new && echo more >>/local/top/one && echo own >/alloc/logs/own.log && echo wrote
the host's files beside exec's own:
  driver: exec
  task: |
    template {
      data        = "own"
      destination = "etc/own"
    }
  sh: realpath /etc/passwd
  orch: /.etc/passwd
a null among the arguments:
  config: |
    command = "/usr/bin/printf"
    args    = ["[%s]", "a", null, "b"]
