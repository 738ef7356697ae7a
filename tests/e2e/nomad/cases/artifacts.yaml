# Artifacts, from the files that site.sh makes.

a file:
  task: artifact { source = "http://127.0.0.1/plain.txt" }
  sh: &list cd local; find . -mindepth 1 -printf '%p %y %m %l\n' | sort; find . -type f -size -2 ! -path '*/.git/*' | sort | xargs -rd '\n' cat
an empty file:
  task: artifact { source = "http://127.0.0.1/empty.txt" }
  sh: *list
a space in a file's name:
  task: artifact { source = "http://127.0.0.1/a%20b.txt" }
  sh: *list
a space in a source:
  task: artifact { source = "http://127.0.0.1/a b.txt" }
  sh: *list
a query and a fragment in a source:
  task: artifact { source = "http://127.0.0.1/plain.txt?a=1#part" }
  sh: *list
a fragment in a source:
  task: artifact { source = "http://127.0.0.1/tree.tgz#part" }
  sh: *list
a scheme in capitals:
  task: artifact { source = "HTTP://127.0.0.1/plain.txt" }
  sh: *list
a forced scheme:
  task: artifact { source = "http::http://127.0.0.1/plain.txt" }
  sh: *list
a redirect keeps the first name:
  task: artifact { source = "http://127.0.0.1/moved/folder/inner.txt" }
  sh: *list
a name that the server suggests:
  task: artifact { source = "http://127.0.0.1/attached" }
  sh: *list
the option filename:
  task: artifact { source = "http://127.0.0.1/plain.txt?filename=other" }
  sh: *list
a folder in the option filename:
  task: artifact { source = "http://127.0.0.1/plain.txt?filename=sub/other" }
  sh: *list
mode file:
  task: |
    artifact {
      source      = "http://127.0.0.1/plain.txt"
      destination = "local/deep/name"
      mode        = "file"
    }
  sh: *list
mode file with no destination:
  task: |
    artifact {
      source = "http://127.0.0.1/plain.txt"
      mode   = "file"
    }
  sh: *list
mode dir for a file:
  task: |
    artifact {
      source = "http://127.0.0.1/plain.txt"
      mode   = "dir"
    }
  sh: *list
  orch: |
    ./plain.txt f 644 
    plain
mode file for archives of one file:
  task: |
    dynamic "artifact" {
      for_each = ["single.tgz", "single.zip", "single.txt.gz"]
      content {
        source      = "http://127.0.0.1/${artifact.value}"
        destination = "local/from-${artifact.value}"
        mode        = "file"
      }
    }
  sh: grep -r . local | sort
a compressed file in a folder:
  task: artifact { source = "http://127.0.0.1/single.txt.gz" }
  sh: grep -r . local
  fails: true
  orch: local/single.txt:plain
the mode of a compressed file:
  task: |
    artifact {
      source = "http://127.0.0.1/single.txt.gz"
      mode   = "file"
    }
  sh: stat -c %a local/*
  orch: 644
mode file for an archive of many:
  fails: true
  task: |
    artifact {
      source      = "http://127.0.0.1/tree.tgz"
      destination = "local/name"
      mode        = "file"
    }
  sh: *list
destinations:
  task: |
    dynamic "artifact" {
      for_each = ["${NOMAD_TASK_DIR}/a", "${NOMAD_SECRETS_DIR}", "${NOMAD_ALLOC_DIR}/b", "/c", "d/", "../alloc/e", ".", "local/${meta.rack}"]
      content {
        source      = "http://127.0.0.1/plain.txt"
        destination = artifact.value
      }
    }
  sh: find .. -name plain.txt | sort
a missing file:
  fails: true
  task: artifact { source = "http://127.0.0.1/none" }
  sh: *list
a tar archive keeps modes:
  task: artifact { source = "http://127.0.0.1/tree.tar.gz" }
  sh: *list
a zip archive keeps modes:
  task: artifact { source = "http://127.0.0.1/tree.zip" }
  sh: *list
a tar archive keeps times:
  task: artifact { source = "http://127.0.0.1/tree.tgz" }
  sh: find local/top -printf '%p %TY %U\n' | sort | sed "s/$(date +%Y)/now/"
a zip archive's times:
  task: artifact { source = "http://127.0.0.1/tree.zip" }
  sh: find local/top -printf '%p %TY %U\n' | sort | sed "s/$(date +%Y)/now/"
each kind of archive:
  task: |
    dynamic "artifact" {
      for_each = ["tar", "tgz", "tar.bz2", "tbz2", "tar.xz", "txz", "tar.zst", "tzst", "jar"]
      content {
        source      = "http://127.0.0.1/tree.${artifact.value}"
        destination = "local/${artifact.value}"
      }
    }
  sh: ls -d local/*/*
an ending in capitals:
  task: artifact { source = "http://127.0.0.1/TREE.TGZ" }
  sh: ls local
each kind of compressed file:
  task: |
    dynamic "artifact" {
      for_each = ["gz", "bz2", "xz", "zst"]
      content {
        source      = "http://127.0.0.1/single.txt.${artifact.value}"
        destination = "local/${artifact.value}"
        mode        = "file"
      }
    }
  sh: grep -r . local | sort
the option archive:
  task: |
    dynamic "artifact" {
      for_each = { a = "tree.tgz?archive=false", b = "tree.bin?archive=tar.gz", c = "tree.jar?archive=zip", d = "tree.tgz?archive=0", e = "tree.tgz?archive=" }
      content {
        source      = "http://127.0.0.1/${artifact.value}"
        destination = "local/${artifact.key}"
      }
    }
  sh: ls -d local/*/*
other words for the option archive:
  task: |
    dynamic "artifact" {
      for_each = ["FALSE", "False", "f", "F", "true", "1", "-"]
      content {
        source      = "http://127.0.0.1/tree.tgz"
        destination = "local/${artifact.value}"
        options { archive = artifact.value }
      }
    }
  sh: ls -d local/*/*
an archive whose names begin with a dot:
  task: artifact { source = "http://127.0.0.1/dotted.tgz" }
  sh: *list
an archive with only a folder:
  task: artifact { source = "http://127.0.0.1/hollow.tgz" }
  sh: *list
  fails: true
links in a tar archive:
  task: artifact { source = "http://127.0.0.1/links.tgz" }
  sh: *list
  orch: |
    ./links d 755 
    ./links/soft l 777 target
    ./links/target f 644 
    ./links/twin f 644 
    target
    target
links in a zip archive:
  task: artifact { source = "http://127.0.0.1/links.zip" }
  sh: *list
  orch: |
    ./links d 755 
    ./links/soft l 777 target
    ./links/target f 644 
    target
a link that leads out of an archive:
  task: artifact { source = "http://127.0.0.1/far.tgz" }
  sh: find local/far -printf '%p %y %s\n' | grep -v ' d ' | sort
one folder of an archive:
  task: artifact { source = "http://127.0.0.1/tree.tgz//top/bin" }
  sh: *list
the one folder of an archive:
  task: artifact { source = "http://127.0.0.1/tree.tgz//*" }
  sh: *list
patterns for a folder:
  task: |
    dynamic "artifact" {
      for_each = ["t*/bin", "*/b*n", "[s-u]op/bin/"]
      content {
        source      = "http://127.0.0.1/tree.zip//${artifact.value}"
        destination = "local/${artifact.key}"
      }
    }
  sh: ls local/*
a pattern that fits two folders:
  fails: true
  task: artifact { source = "http://127.0.0.1/two.tgz//*" }
  sh: *list
a folder that an archive lacks:
  fails: true
  task: artifact { source = "http://127.0.0.1/tree.tgz//none" }
  sh: *list
one file of an archive:
  task: artifact { source = "http://127.0.0.1/tree.tgz//top/one" }
  sh: *list
  orch: |
    ./one f 644 
    one
two archives in one destination:
  task: |
    artifact { source = "http://127.0.0.1/dotted.tgz" }
    artifact { source = "http://127.0.0.1/single.zip" }
  sh: *list
an encoded file:
  task: artifact { source = "http://127.0.0.1/encoded.conf" }
  sh: *list
encoded archives:
  task: |
    artifact {
      source      = "http://127.0.0.1/encoded.tar"
      destination = "local/a"
    }
    artifact {
      source      = "http://127.0.0.1/twice.tgz"
      destination = "local/b"
    }
  sh: ls local/*
an archive that its server calls encoded:
  task: artifact { source = "http://127.0.0.1/mislabelled.tgz" }
  sh: ls local
  fails: true
the sum of an encoded file:
  task: artifact { source = "http://127.0.0.1/encoded.conf?checksum=md5:5839145a19c13f3ffb0a3b9527e0a912" }
  sh: *list
an encoding that the job asks for:
  task: |
    artifact {
      source = "http://127.0.0.1/encoded.conf"
      headers { Accept-Encoding = "gzip" }
    }
  sh: gunzip <local/encoded.conf
sums:
  task: |
    dynamic "artifact" {
      for_each = ["md5:5839145a19c13f3ffb0a3b9527e0a912", "md5:5839145A19C13F3FFB0A3B9527E0A912", "sha256:${sha256("plain\n")}", "sha1:${sha1("plain\n")}", "sha512:${sha512("plain\n")}"]
      content {
        source      = "http://127.0.0.1/plain.txt"
        destination = "local/${artifact.key}"
        options { checksum = artifact.value }
      }
    }
  sh: cat local/*/*
an algorithm in capitals:
  task: artifact { source = "http://127.0.0.1/plain.txt?checksum=MD5:5839145a19c13f3ffb0a3b9527e0a912" }
  sh: cat local/*
spaces around a sum:
  task: |
    artifact {
      source = "http://127.0.0.1/plain.txt"
      options { checksum = " md5:5839145a19c13f3ffb0a3b9527e0a912\n" }
    }
  sh: cat local/*
  fails: true
  orch: |
    plain
a wrong sum:
  fails: true
  task: artifact { source = "http://127.0.0.1/plain.txt?checksum=md5:00000000000000000000000000000000" }
  sh: cat local/*
files of sums:
  task: |
    dynamic "artifact" {
      for_each = ["SHA256SUMS", "MD5SUMS", "SHA512SUMS", "plain.txt.sha1"]
      content {
        source      = "http://127.0.0.1/plain.txt?checksum=file:http://127.0.0.1/${artifact.value}"
        destination = "local/${artifact.key}"
      }
    }
    artifact { source = "http://127.0.0.1/folder/inner.txt?checksum=file:http://127.0.0.1/SHA256SUMS" }
  sh: cat local/*/* local/inner.txt
what a request holds:
  task: |
    artifact {
      source = "http://me:p%40ss@127.0.0.1/echo/${node.datacenter}?a=x%2Fy+z"
      options {
        b       = "${meta.rack}/"
        archive = "false"
      }
      headers {
        X-One      = "${NOMAD_JOB_ID}"
        User-Agent = "mine"
        X-Empty    = ""
      }
    }
  sh: head -1 local/dc1; tail -n +2 local/dc1 | tr A-Z a-z | grep -E '^(x-|user-agent|authorization|accept-encoding|host)' | sort
an option that the source also has:
  task: |
    artifact {
      source = "http://127.0.0.1/echo/a?v=source"
      options { v = "option" }
    }
  sh: head -1 local/a
a host header:
  task: |
    artifact {
      source = "http://127.0.0.1/echo/a"
      headers { Host = "other.test" }
    }
  sh: tr A-Z a-z <local/a | grep ^host
  orch: |
    host: other.test
an unknown variable in a source:
  task: artifact { source = "http://127.0.0.1/echo/a?v=${NOTHING}" }
  sh: head -1 local/a | grep -c NOTHING
a source from a variable:
  task: |
    meta { url = "http://127.0.0.1/plain.txt" }
    artifact { source = "${NOMAD_META_url}" }
  sh: *list
a certificate that is not trusted:
  fails: true
  task: artifact { source = "https://127.0.0.1/plain.txt" }
  sh: *list
any certificate:
  task: |
    artifact {
      source   = "https://127.0.0.1/plain.txt"
      insecure = true
    }
  sh: *list
files for the task's user:
  task: |
    user = "nobody"
    artifact {
      source      = "http://127.0.0.1/dotted.tgz"
      destination = "local/own"
      chown       = true
    }
    artifact {
      source      = "http://127.0.0.1/dotted.tgz"
      destination = "local/lent"
    }
  sh: find local -mindepth 1 -printf '%p %u\n' | sort
a proxy for http:
  task: artifact { source = "http://far.test/echo/a" }
  sh: head -1 local/a
hosts that go without the proxy:
  task: |
    dynamic "artifact" {
      for_each = ["127.0.0.2", "localhost", "10.99.1.1", "10.99.2.1:81", "10.99.2.1", "indirect.test"]
      content {
        source      = "http://${artifact.value}/echo/a"
        destination = "local/${artifact.key}"
      }
    }
  sh: head -qn1 local/*/a
a subdomain goes without the proxy:
  fails: true
  task: artifact { source = "http://sub.direct.test/plain.txt" }
  sh: *list
a repository in local itself:
  task: artifact { source = "git::http://127.0.0.1/repo.git" }
  sh: cat local/docs/n
  fails: true
  orch: |
    2
a repository in a folder of its own:
  task: |
    artifact {
      source      = "git::http://127.0.0.1/repo.git"
      destination = "local/repo"
    }
  sh: cd local/repo; find . -mindepth 1 -name .git -prune -printf '%p\n' -o -printf '%p %y %m %l\n' | sort; git status -sb; git remote -v
a tag of a repository:
  task: |
    artifact {
      source      = "git::http://127.0.0.1/repo.git?ref=v1"
      destination = "local/repo"
    }
  sh: cat local/repo/docs/n
a branch with a submodule:
  task: |
    artifact {
      source      = "git::http://127.0.0.1/repo.git"
      destination = "local/repo"
      options { ref = "side" }
    }
  sh: cd local/repo; cat docs/n part/file; git branch --show-current
one folder of a repository:
  task: artifact { source = "git::http://127.0.0.1/repo.git//docs?ref=v1" }
  sh: *list
a pattern for a folder of a repository:
  task: artifact { source = "git::http://127.0.0.1/repo.git//do*" }
  sh: *list
an option that git has no use for:
  task: |
    artifact {
      source      = "git::http://127.0.0.1/repo.git?archive=false"
      destination = "local/repo"
    }
  sh: cat local/repo/docs/n
variables in a header:
  task: |
    env { TOKEN = "own" }
    artifact {
      source = "http://127.0.0.1/echo/a"
      headers { X-Token = "${TOKEN} $${TOKEN} ${NOMAD_TASK_DIR}" }
    }
  sh: grep -i x-token local/a | cut -d' ' -f2-
a source that ends in a slash:
  task: artifact { source = "http://127.0.0.1/echo/" }
  sh: ls local; echo end
  orch: (failed)
a plus and a percent in a source:
  task: artifact { source = "http://127.0.0.1/echo/a+b%2Bc%2Fd,e@f" }
  sh: ls local; head -1 local/*
a source with a login that needs it:
  task: artifact { source = "http://me:pw@127.0.0.1/private/secret.txt" }
  sh: cat local/*
mode file into a folder:
  task: |
    artifact {
      source      = "http://127.0.0.1/plain.txt"
      destination = "local/sub/"
      mode        = "file"
    }
  sh: find local
mode dir for an archive:
  task: |
    artifact {
      source      = "http://127.0.0.1/dotted.tgz"
      destination = "local/sub"
      mode        = "dir"
    }
  sh: find local | sort
an archive in the task's root:
  task: |
    artifact {
      source      = "http://127.0.0.1/dotted.tgz"
      destination = "/"
    }
  sh: cat one; bin/run
a depth of zero:
  task: |
    artifact {
      source      = "git::http://127.0.0.1/repo.git?depth=0&ref=v1"
      destination = "local/repo"
    }
  sh: cat local/repo/docs/n
a mode in capitals:
  task: |
    artifact {
      source = "http://127.0.0.1/plain.txt"
      mode   = "FILE"
    }
  sh: ls local
  fails: true
a sum for a repository:
  task: |
    artifact {
      source      = "git::http://127.0.0.1/repo.git?checksum=md5:5839145a19c13f3ffb0a3b9527e0a912"
      destination = "local/repo"
    }
  sh: cat local/repo/docs/n
  fails: true
# Nomad fetches a task's artifacts concurrently, so an earlier task writes the files that must exist first.
a second file over the first:
  group: |
    task "before" {
      driver = "raw_exec"
      lifecycle { hook = "prestart" }
      config {
        command = "/bin/sh"
        args    = ["-c", "echo an earlier and longer text >$NOMAD_ALLOC_DIR/data/a"]
      }
    }
  task: |
    artifact {
      source      = "http://127.0.0.1/folder/inner.txt?filename=a"
      destination = "../alloc/data"
    }
  sh: cat ../alloc/data/a
  orch: |
    inner
one folder of an archive beside other files:
  group: |
    task "before" {
      driver = "raw_exec"
      lifecycle { hook = "prestart" }
      config {
        command = "/bin/sh"
        args    = ["-c", "mkdir $NOMAD_ALLOC_DIR/data/bin; echo >$NOMAD_ALLOC_DIR/data/bin/plain.txt"]
      }
    }
  task: |
    artifact {
      source      = "http://127.0.0.1/tree.tgz//top/bin"
      destination = "../alloc/data/bin"
    }
  sh: ls ../alloc/data/bin
  orch: |
    plain.txt
    run
    setuid
headers after a redirect to another server:
  task: |
    artifact {
      source = "http://127.0.0.1/away/127.0.0.1:81/echo/a"
      headers { X-Token = "secret" }
    }
  sh: grep -ci x-token local/a; true
  orch: 0
the order of a query:
  task: artifact { source = "http://127.0.0.1/echo/a?z=1&a=b%20c" }
  sh: head -1 local/a
  orch: GET /echo/a?z=1&a=b%20c HTTP/1.1
