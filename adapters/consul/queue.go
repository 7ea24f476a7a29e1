package consul

// queue is first in, first out. The caller does the locking.
type queue[T any] []*T

func (q *queue[T]) push(item *T) { *q = append(*q, item) }

// pop is nil if the queue is empty.
func (q *queue[T]) pop() *T {
	if len(*q) == 0 {
		*q = nil
		return nil
	}
	item := (*q)[0]
	(*q)[0], *q = nil, (*q)[1:]
	return item
}
