#include "base/task.h"

#include <stddef.h>

static _Thread_local struct task_list deferred;

void task_list_push(struct task_list *list, struct task *task)
{
    task->next = NULL;
    *(list->last ? &list->last->next : &list->first) = task;
    list->last = task;
}

void task_list_run(struct task_list list)
{
    for (struct task *task = list.first, *next = NULL; task; task = next) {
        next = task->next; /* running a task may free it */
        task->run(task);
    }
}

void task_defer(struct task *task)
{
    task_list_push(&deferred, task);
}

void tasks_run_deferred(void)
{
    while (deferred.first) {
        struct task_list due = deferred;
        deferred = (struct task_list){0};
        task_list_run(due);
    }
}
