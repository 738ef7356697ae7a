# Makes the files that the cases fetch.
umask 022
echo plain >plain.txt
echo spaced >'a b.txt'
: >empty.txt
printf '#!/bin/sh\necho ran\n' >run.sh
mkdir private folder
echo private >private/secret.txt
echo inner >folder/inner.txt

mkdir -p tree/top/bin tree/top/empty tree/top/closed
echo one >tree/top/one
echo hidden >tree/top/.hidden
echo key >tree/top/closed/key
install -m 755 run.sh tree/top/bin/run
install -m 4755 run.sh tree/top/bin/setuid
install -m 666 plain.txt tree/top/open
install -m 400 plain.txt tree/top/readonly
chmod 700 tree/top/closed
find tree -exec touch -d '2020-02-03 04:05:06 UTC' {} +
tar -C tree --owner=1234 --group=1234 -cf tree.tar top
gzip -c tree.tar | tee tree.tgz tree.bin TREE.TGZ >tree.tar.gz
bzip2 -c tree.tar | tee tree.tbz2 >tree.tar.bz2
xz -c tree.tar | tee tree.txz >tree.tar.xz
zstd -qc tree.tar | tee tree.tzst >tree.tar.zst
(cd tree && TZ=UTC zip -qr ../tree.zip top)
cp tree.zip tree.jar
for packer in gzip:gz bzip2:bz2 xz:xz zstd:zst; do "${packer%:*}" -c <plain.txt >"single.txt.${packer#*:}"; done
tar -czf single.tgz plain.txt
zip -q single.zip plain.txt
tar -czf two.tgz folder tree/top/one
tar -C tree/top -czf dotted.tgz ./one ./bin/run
tar -C tree/top -czf hollow.tgz empty

mkdir links
echo target >links/target
ln -s target links/soft
ln links/target links/twin
tar --sort=name -czf links.tgz links
zip -qy links.zip links/target links/soft
mkdir far
ln -s /etc/passwd far/away
echo near >far/near
tar -czf far.tgz far

gzip -c <plain.txt >encoded.conf
cp tree.tgz encoded.tar
gzip -c <tree.tgz >twice.tgz
cp tree.tgz mislabelled.tgz
for name in encoded.conf encoded.tar twice.tgz mislabelled.tgz; do echo 'Content-Encoding: gzip' >$name.head; done
cp plain.txt attached
echo 'Content-Disposition: attachment; filename="named.txt"' >attached.head

sha256sum plain.txt tree.tgz folder/inner.txt >SHA256SUMS
md5sum --tag plain.txt tree.tgz >MD5SUMS
sha512sum -b plain.txt | sed 's/$/\r/' >SHA512SUMS
sha1sum plain.txt | cut -d' ' -f1 >plain.txt.sha1

git config --global user.name test
git config --global user.email test@example.com
git config --global init.defaultBranch main
git init -q part
(cd part && echo part >file && git add . && git commit -qm part)
git clone -q --bare part part.git
git init -q work
cd work
mkdir docs
install -m 755 ../run.sh run
ln -s docs/n link
for n in 1 2; do echo $n >docs/n && git add . && git commit -qm $n && git tag v$n; done
git checkout -qb side
echo side >docs/n
git config -f .gitmodules submodule.part.path part
git config -f .gitmodules submodule.part.url ../part.git
git add .
git update-index --add --cacheinfo "160000,$(git -C ../part rev-parse HEAD),part"
git commit -qm side
git checkout -q main
git clone -q --bare . ../repo.git
for repository in repo part; do git -C ../$repository.git update-server-info; done
