// The little of Microsoft's start-up code that a Rust program needs. It is for tests only.

typedef void (*Hook)(void);

// The linker sorts sections by name, so each pair encloses what the program has put between them.
#define IN_SECTION(name) __attribute__((section(name), used))
IN_SECTION(".CRT$XCA") Hook first_initialiser = 0;
IN_SECTION(".CRT$XCZ") Hook last_initialiser = 0;
IN_SECTION(".CRT$XLA") Hook first_thread_hook = 0;
IN_SECTION(".CRT$XLZ") Hook last_thread_hook = 0;
IN_SECTION(".tls") char _tls_start = 0;
IN_SECTION(".tls$ZZZ") char _tls_end = 0;

int _fltused = 1;
unsigned _tls_index = 0;

// Tells the loader where the thread-local variables are.
const struct {
    void *start, *end, *index, *hooks;
    unsigned fill, flags;
} _tls_used = {&_tls_start, &_tls_end, &_tls_index, &first_thread_hook + 1, 0, 0};

void _initterm(Hook *first, Hook *last);
void _set_app_type(int type);
void exit(int status);
int rust_main(int count, char **arguments) __asm__("main");

enum { CONSOLE_PROGRAM = 1 };

void mainCRTStartup(void) {
    _set_app_type(CONSOLE_PROGRAM);
    _initterm(&first_initialiser, &last_initialiser);
    // Rust asks the system for its arguments.
    exit(rust_main(0, 0));
}

// The stack probe under Microsoft's name, and the table of `type_info` that a panic refers to.
__asm__(".text\n"
        ".globl __chkstk\n"
        "__chkstk: jmp ___chkstk_ms\n"
        ".data\n"
        ".globl \"??_7type_info@@6B@\"\n"
        "\"??_7type_info@@6B@\": .quad 0\n"
        ".text\n");
