// Pings a Redis server. Linked with musl, whose resolver neither connects its socket nor reads nsswitch.conf.
#include <netdb.h>
#include <unistd.h>

int main(int count, char **words) {
	struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_ADDRCONFIG};
	char answer[7];
	if (count < 3 || getaddrinfo(words[1], words[2], &hints, &found)) return 1;
	int s = socket(found->ai_family, SOCK_STREAM, 0);
	return connect(s, found->ai_addr, found->ai_addrlen) || write(s, "ping\r\n", 6) < 0 || write(1, answer, read(s, answer, 7)) < 0;
}
