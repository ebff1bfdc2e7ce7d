/* A PKCS#11 module that passes every call to SoftHSM, with the traits of real tokens that SHIM lists. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long word;
typedef word (*function)(word, word, word, word, word);
struct list { unsigned char version[2]; function at[68]; };
struct attribute { word type; const void *value; word length; };
struct token_info { char texts[96]; word flags, max_sessions; };

/* Places in the list of functions. */
enum { GET_TOKEN_INFO = 6, OPEN_SESSION = 12, CLOSE_SESSION = 13, LOGIN = 18, CREATE_OBJECT = 20, SIGN_INIT = 42, SIGN = 43 };
enum { LOGIN_REQUIRED = 0x4, PIN_PAD = 0x100, FINAL_TRY = 0x20000, LOCKED = 0x40000 };
enum { PRIVATE = 0x2, SIGNS = 0x108, ALWAYS_AUTHENTICATE = 0x202 };
enum { RSA_PKCS = 0x1, RSA_PSS = 0xd, ECDSA = 0x1041 };
enum { MECHANISM_INVALID = 0x70, SESSION_COUNT = 0xb1 };

static struct list real, own;
static atomic_int sessions;

static int has(const char *trait) {
    const char *traits = getenv("SHIM");
    return traits && strstr(traits, trait);
}

static word get_token_info(word slot, word out, word c, word d, word e) {
    word outcome = real.at[GET_TOKEN_INFO](slot, out, c, d, e);
    struct token_info *info = (struct token_info *)out;
    if (has("final-try")) info->flags |= FINAL_TRY;
    if (has("locked")) info->flags |= LOCKED;
    if (has("pin-pad")) info->flags |= PIN_PAD;
    if (has("no-login")) info->flags &= ~(word)LOGIN_REQUIRED;
    if (has("two-sessions")) info->max_sessions = 2;
    return outcome;
}

static word open_session(word a, word b, word c, word d, word e) {
    int is_full = sessions++ >= 2 && has("two-sessions");
    word outcome = is_full ? SESSION_COUNT : real.at[OPEN_SESSION](a, b, c, d, e);
    if (outcome) sessions--;
    return outcome;
}

static word close_session(word a, word b, word c, word d, word e) {
    sessions--;
    return real.at[CLOSE_SESSION](a, b, c, d, e);
}

static word login(word session, word user, word pin, word length, word e) {
    fprintf(stderr, "shim: login as %lu\n", user);
    if (!pin && has("pin-pad")) pin = (word)PIN, length = strlen(PIN);
    return real.at[LOGIN](session, user, pin, length, e);
}

/* So that softhsm2-util imports a key with attributes for which it has no option. */
static word create_object(word session, word template, word count, word out, word e) {
    static const unsigned char yes = 1, no = 0;
    struct attribute all[count + 1];
    memcpy(all, (void *)template, count * sizeof *all);
    word length = count;
    for (word at = 0; at < count; at++) {
        if (all[at].type == PRIVATE && has("no-login")) all[at].value = &no;
        if (all[at].type == SIGNS && has("always")) all[length++] = (struct attribute){ALWAYS_AUTHENTICATE, &yes, 1};
    }
    return real.at[CREATE_OBJECT](session, (word)all, length, out, e);
}

static word sign_init(word session, word mechanism, word key, word d, word e) {
    word kind = *(word *)mechanism;
    int hashes = kind != RSA_PKCS && kind != RSA_PSS && kind != ECDSA;
    if (has(hashes ? "never-hashes" : "only-hashes")) return MECHANISM_INVALID;
    return real.at[SIGN_INIT](session, mechanism, key, d, e);
}

static word sign(word session, word data, word length, word out, word out_length) {
    if (out && has("slow")) usleep(30000);
    return real.at[SIGN](session, data, length, out, out_length);
}

word C_GetFunctionList(struct list **out) {
    if (!own.at[0]) {
        void *library = dlopen(SOFTHSM, RTLD_NOW | (has("deep-bind") ? RTLD_DEEPBIND : 0));
        struct list *list;
        ((word (*)(struct list **))dlsym(library, "C_GetFunctionList"))(&list);
        own = real = *list;
        own.at[GET_TOKEN_INFO] = get_token_info;
        own.at[OPEN_SESSION] = open_session;
        own.at[CLOSE_SESSION] = close_session;
        own.at[LOGIN] = login;
        own.at[CREATE_OBJECT] = create_object;
        own.at[SIGN_INIT] = sign_init;
        own.at[SIGN] = sign;
    }
    *out = &own;
    return 0;
}
