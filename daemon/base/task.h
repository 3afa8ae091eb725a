/* Work that is put off until the code that caused it has returned. That is how an object is closed
 * now and freed later, and how many small writes become one. */
#pragma once

/* Embed one in the object that it acts on. It must stay valid until `run` begins. */
struct task {
    void (*run)(struct task *task);
    struct task *next;
};

/* First in, first out. Zeroed, it is empty. */
struct task_list {
    struct task *first;
    struct task *last;
};

void task_list_push(struct task_list *list, struct task *task);
/* Takes the list by value: a task may push to the one that it came from. */
void task_list_run(struct task_list list);

/* Runs `task` on this thread at the next tasks_run_deferred, which a worker calls once the present
 * events are handled, before its loop sleeps. */
void task_defer(struct task *task);
/* Also runs those that are deferred meanwhile. */
void tasks_run_deferred(void);
