# install_packages NAME...: with whichever package manager the image has.
install_packages() {
	if command -v apt-get >/dev/null; then
		# There is no other user to drop to, and the site's CA may be the only valid one.
		set -- -o APT::Sandbox::User=root -o "Acquire::https::CAInfo=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" -q "$@"
		apt-get "$1" "$2" "$3" "$4" "$5" update
		DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"
		apt-get clean
		rm -rf /var/lib/apt/lists/*
	elif command -v dnf >/dev/null; then
		dnf install -y "$@"
		dnf clean all
	elif command -v apk >/dev/null; then
		apk add --no-cache "$@"
	elif command -v zypper >/dev/null; then
		zypper --non-interactive install "$@"
	else
		echo "this image has none of apt-get, dnf, apk and zypper" >&2
		return 1
	fi
}
