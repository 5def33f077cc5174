# The toolbox, on any Debian or Ubuntu base.
install_packages ca-certificates git curl wget jq ripgrep bat build-essential libatomic1 procps python3 python3-pip python3-venv
command -v npm >/dev/null || install_packages nodejs npm
command -v bat >/dev/null || ln -s "$(command -v batcat)" /usr/local/bin/bat

# ts-node needs the compiler API of TypeScript 5.
npm install --global --prefix /usr/local --no-audit --no-fund typescript@5 ts-node eslint prettier webpack webpack-cli

# Built at its final path, then moved: each home gets a writable copy there.
python3 -m venv /opt/venv
mv /opt/venv /opt/venv-template
mkdir /opt/venv

# unpack PROGRAM URL
unpack() {
	curl -fsSL "$2" -o "/tmp/$1.tgz"
	tar -xzf "/tmp/$1.tgz" -C /usr/local/bin --no-same-owner "$1"
}
machine=$(uname -m)
libc=gnu
[ "$machine" != x86_64 ] || libc=musl
unpack pkgx "${TOOLBOX_PKGX_URL:-https://pkgx.sh/Linux/$machine.tgz}"
unpack rtk "${TOOLBOX_RTK_URL:-https://github.com/rtk-ai/rtk/releases/latest/download/rtk-$machine-unknown-linux-$libc.tar.gz}"
