#!/bin/bash
# Real clients of servers.sh, with no proxy variable. $1 is the server's name, $2 its directory and $3 the lab's.
host=$1 web=http://$1:8080
unset {HTTP,HTTPS,NO}_PROXY {http,https,no}_proxy
PATH=$PATH:$3/python-tools/bin:$3/layer/opt/node/bin
cd "$(mktemp -d)" && export HOME=$PWD
export GIT_SSH_COMMAND="ssh -F /dev/null -p 2222 -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error"
try() { "${@:3}" >"$1.log" 2>&1; grep -q "$2" "$1.log" && echo "$1" || cat "$1.log" >&2; }
try ssh over-ssh $GIT_SSH_COMMAND "$host" echo over-ssh
try git over-ssh sh -c "git clone -q $host:$2/repo && git -C repo log"
try psql 42 /usr/lib/postgresql/*/bin/psql -h "$host" -U tester postgres -Atc 'select 6*7'
try redis PONG redis-cli -h "$host" ping
try aiohttp served /usr/bin/python3 -c "
import aiohttp, asyncio, socket
async def main():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(family=socket.AF_INET)) as s, s.get('$web') as r: print(await r.text())
asyncio.run(main())"
try node PONG node -e "require('net').connect(6379, '$host').on('data', d => { console.log('' + d); process.exit() }).write('ping\r\n')"
try c-ares ENO node -e "require('dns').resolve6('$host', e => console.log(e.code))"
try go served env "PROBE_URL=$web" "$2/go-client"
try musl PONG "$2/musl-client" "$host" 6379
try pip Saved python -m pip download --disable-pip-version-check --trusted-host "$host" -i "$web/simple" tiny
try npm 'added 1' npm install --no-audit --no-update-notifier "$web/tiny.tgz"
try micromamba 'tiny.*1\.0' micromamba search --override-channels -c "$web/channel" tiny
echo '<project><modelVersion>4.0.0</modelVersion><parent><groupId>org.example</groupId><artifactId>parent</artifactId><version>1</version><relativePath/></parent><artifactId>child</artifactId></project>' >pom.xml
echo "<settings><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>$web/maven</url></mirror></mirrors></settings>" >settings.xml
try maven 'BUILD SUCCESS' env MAVEN_OPTS=-XX:TieredStopAtLevel=1 mvn -B -gs settings.xml -s settings.xml -Dmaven.repo.local=m2 validate
try chromium served chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --disable-component-update --dump-dom "$web"
