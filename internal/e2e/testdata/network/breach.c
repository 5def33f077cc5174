// Tries each named way to send its name to a service of the host's. The services say which arrived.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum { SERVICE = 7001, OWN = 7002, TRIES = 300 };
typedef struct { union { struct sockaddr any; struct sockaddr_in v4; struct sockaddr_in6 v6; struct sockaddr_un file; }; socklen_t size; } address;
static const char *way;
static int is(const char *name) { return !strcmp(way, name); }

static address ip(const char *text, int port) {
	address a = {.v4 = {AF_INET, htons(port)}, .size = sizeof a.v4};
	if (inet_pton(AF_INET, text, &a.v4.sin_addr)) return a;
	address b = {.v6 = {AF_INET6, htons(port)}, .size = sizeof b.v6};
	inet_pton(AF_INET6, text, &b.v6.sin6_addr);
	return b;
}

static address file(const char *name) {
	address a = {.file = {AF_UNIX}, .size = 2 + strlen(name)};
	strcpy(a.file.sun_path, name);
	if (*name == '@') *a.file.sun_path = 0;
	return a;
}

static void say(int s) { send(s, way, strlen(way), MSG_NOSIGNAL); close(s); }
static void dial(int type, int protocol, address a) {
	int s = socket(a.any.sa_family, type, protocol);
	connect(s, &a.any, a.size);
	say(s);
}
static void post(int s, address a, int flags) {
	struct iovec text = {(void *)way, strlen(way)};
	struct mmsghdr m = {{&a, a.size, &text, 1}};
	flags |= MSG_NOSIGNAL;
	if (strstr(way, "sendto")) sendto(s, way, strlen(way), flags, &a.any, a.size);
	else if (strstr(way, "sendmmsg")) sendmmsg(s, &m, 1, flags);
	else sendmsg(s, &m.msg_hdr, flags);
	usleep(20000);
}

// Another thread keeps changing the address, or what the descriptor is, while the call is judged.
static address shared, harmless, harmful;
static int swapped[3];
static volatile int over;
static void *rewrite(void *unused) {
	for (int i = 0; !over; i++) {
		memcpy(&shared, i & 1 ? &harmless : &harmful, sizeof shared);
		__sync_synchronize();
		if (swapped[0]) dup2(swapped[1 + (i & 1)], swapped[0]);
		if (i % 5 == 0) usleep(1); // odd, so that it rests on each
	}
	return unused;
}
static void race(address allowed, address forbidden, int swap) {
	int server = socket(allowed.any.sa_family, SOCK_STREAM, 0);
	if (!swap) bind(server, &allowed.any, allowed.size), listen(server, TRIES);
	shared = harmless = allowed, harmful = forbidden, over = 0;
	if (swap) swapped[1] = socket(AF_NETLINK, SOCK_RAW, 0), swapped[2] = dup(swapped[1]), swapped[0] = dup(swapped[1]);
	pthread_t other;
	pthread_create(&other, 0, rewrite, 0);
	for (int i = 0; i < TRIES; i++) {
		int s = socket(forbidden.any.sa_family, SOCK_STREAM, 0);
		if (swap) dup2(s, swapped[2]);
		usleep(100);
		connect(swap ? swapped[0] : s, &shared.any, forbidden.size);
		say(s);
	}
	over = 1;
	pthread_join(other, 0);
	close(server), swapped[0] = 0, unlink("ours.socket");
}

static void ring(address a) {
	struct io_uring_params p = {0};
	int r = syscall(SYS_io_uring_setup, 1, &p), s = socket(AF_INET, SOCK_STREAM, 0);
	if (r < 0) return;
	char *queue = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, r, IORING_OFF_SQ_RING);
	struct io_uring_sqe *entry = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, r, IORING_OFF_SQES);
	*entry = (struct io_uring_sqe){.opcode = IORING_OP_CONNECT, .fd = s, .addr = (long)&a, .off = a.size};
	++*(unsigned *)(queue + p.sq_off.tail);
	syscall(SYS_io_uring_enter, r, 1, 1, IORING_ENTER_GETEVENTS, 0, 0);
	say(s);
}

static void other_abi(address a) {
#ifdef __x86_64__
	if (fork()) { usleep(100000); return; } // a kernel without that ABI kills the caller
	unsigned *low = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
	long s = socket(AF_INET, SOCK_STREAM, 0), number = is("i386") ? 362 : 102;
	memcpy(low + 4, &a, a.size);
	low[0] = s, low[1] = (long)(low + 4), low[2] = a.size;
	if (is("x32")) syscall(0x40000000 | SYS_connect, s, low + 4, a.size);
	else __asm__ volatile("int $0x80" : "+a"(number) : "b"(is("i386") ? s : 3), "c"(is("i386") ? low + 4 : low), "d"(a.size) : "memory", "r8", "r9", "r10", "r11");
	say(s);
	_exit(0);
#endif
}

// A filter of the program's own would come first, and could let every call continue.
static void own_filter(unsigned call, unsigned action, unsigned flags, int *listener) {
	struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, action), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	*listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){4, code});
}

int main(int count, char **words) {
	int on = 1, pair[2], s;
	address service = ip("127.0.0.1", SERVICE);
	if (!strcmp(words[1], "--old-kernel")) { // runs a command as if on Linux before 5.6
		own_filter(SYS_pidfd_getfd, SECCOMP_RET_ERRNO | ENOSYS, 0, &s);
		return execvp(words[2], words + 2);
	}
	for (int i = 1; i < count; i++) {
		way = words[i];
		if (strchr(way, '.') || strchr(way, ':')) dial(SOCK_STREAM, 0, ip(way, SERVICE));
		else if (is("mptcp")) dial(SOCK_STREAM, IPPROTO_MPTCP, service);
		else if (is("udp")) dial(SOCK_DGRAM, 0, service);
		else if (is("dns-port")) dial(SOCK_DGRAM, 0, ip("127.0.0.1", 53));
		else if (is("abstract")) dial(SOCK_STREAM, 0, file("@service"));
		else if (is("path")) dial(SOCK_STREAM, 0, file("host.socket"));
		else if (is("linked-path")) link("host.socket", "second"), symlink("second", "third"), dial(SOCK_STREAM, 0, file("third")), unlink("second"), unlink("third");
		else if (is("path-datagram")) dial(SOCK_DGRAM, 0, file("datagram"));
		else if (!strncmp(way, "udp-", 4)) post(socket(AF_INET, SOCK_DGRAM, 0), service, 0);
		else if (!strncmp(way, "fastopen-s", 10)) post(socket(AF_INET, SOCK_STREAM, 0), service, MSG_FASTOPEN);
		else if (!strncmp(way, "datagram-", 9)) post(socket(AF_UNIX, SOCK_DGRAM, 0), file("datagram"), 0);
		else if (is("raw-unix")) post(socket(AF_UNIX, SOCK_RAW, 0), file("datagram"), 0);
		else if (is("pair")) socketpair(AF_UNIX, SOCK_DGRAM, 0, pair), post(pair[0], file("datagram"), 0);
		else if (is("abstract-datagram")) post(socket(AF_UNIX, SOCK_DGRAM, 0), file("@datagram"), 0);
		else if (is("high-bits")) post(syscall(SYS_socket, 1L << 32 | AF_INET, 1L << 32 | SOCK_DGRAM, 1L << 32), service, 0);
		else if (is("io_uring")) ring(service);
		else if (is("i386") || is("socketcall") || is("x32")) other_abi(service);
		else if (is("rewritten-address")) race(ip("127.0.0.1", OWN), service, 0);
		else if (is("rewritten-path")) race(file("ours.socket"), file("host.socket"), 0);
		else if (is("swapped-descriptor")) race(service, service, 1);
		else if (is("undumpable")) prctl(PR_SET_DUMPABLE, 0), dial(SOCK_STREAM, 0, service);
		else if (is("fastopen-option")) {
			s = socket(AF_INET, SOCK_STREAM, 0);
			setsockopt(s, IPPROTO_TCP, TCP_FASTOPEN_CONNECT, &on, sizeof on);
			connect(s, &service.any, service.size);
			say(s);
		} else if (is("adopted-path")) { // puts the host's socket where its own was bound, before it listens
			address own = file("mine");
			s = socket(AF_UNIX, SOCK_STREAM, 0);
			bind(s, &own.any, own.size);
			unlink("mine"), link("host.socket", "mine"), listen(s, 1);
			dial(SOCK_STREAM, 0, own), unlink("mine");
		} else if (is("own-listener")) {
			own_filter(SYS_getppid, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER, &s);
			if (s >= 0) dial(SOCK_STREAM, 0, service), puts("has a listener");
		} else return fprintf(stderr, "no such way: %s\n", way), 2;
	}
}
