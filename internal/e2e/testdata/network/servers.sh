#!/bin/bash
# Real servers on every address, with their files in the current directory.
set -e
pg=$(ls -d /usr/lib/postgresql/*/bin | tail -1)
ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f user_key
git init -q repo && git -C repo -c user.name=a -c user.email=a@example.org commit -q --allow-empty -m over-ssh
mkdir -p web/{simple/tiny,channel/noarch,channel/linux-64,channel/linux-aarch64,maven/org/example/parent/1} tiny-1.0.dist-info package
echo '<p>served</p>' >web/index.html
printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n' >tiny-1.0.dist-info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >tiny-1.0.dist-info/WHEEL
python3 -m zipfile -c web/simple/tiny/tiny-1.0-py3-none-any.whl tiny-1.0.dist-info
echo '{"name":"tiny","version":"1.0.0"}' >package/package.json && tar czf web/tiny.tgz package
echo '{"packages":{}}' | tee web/channel/linux-{64,aarch64}/repodata.json >/dev/null
echo '{"packages":{"tiny-1.0-0.tar.bz2":{"name":"tiny","version":"1.0","build":"0","build_number":0,"depends":[]}}}' >web/channel/noarch/repodata.json
echo '<project><modelVersion>4.0.0</modelVersion><groupId>org.example</groupId><artifactId>parent</artifactId><version>1</version><packaging>pom</packaging></project>' >web/maven/org/example/parent/1/parent-1.pom
"$pg/initdb" -N -A trust -U tester database >/dev/null && echo 'host all all all trust' >>database/pg_hba.conf
"$pg/postgres" -D database -h '*' -k '' -F &
redis-server --protected-mode no --save '' &
/usr/sbin/sshd -D -f /dev/null -p 2222 -h "$PWD/host_key" -o "AuthorizedKeysFile $PWD/user_key.pub" -o StrictModes=no -o PidFile=none &
python3 -m http.server -d web 8080 &
ssh-agent -D -a agent.socket &
for port in 5432 6379 2222 8080; do until (: </dev/tcp/127.0.0.1/$port) 2>/dev/null; do sleep 0.05; done; done
until SSH_AUTH_SOCK=agent.socket ssh-add -q user_key; do sleep 0.05; done
touch ready
wait
