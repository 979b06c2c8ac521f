package bitmap

import "iter"

// multiList stores many linked lists in one slice, so that appending does not allocate per list.
type multiList[T any] struct {
	bounds []struct{ first, last int32 }
	nodes  []listNode[T]
}

type listNode[T any] struct {
	item T
	next int32 // the next node's index, or 0 at the tail, since node 0 is never a successor
}

func (l *multiList[T]) reset() { l.bounds, l.nodes = l.bounds[:0], l.nodes[:0] }

// add appends item to list, which is an existing index or the next unused one.
func (l *multiList[T]) add(list int, item T) {
	index := int32(len(l.nodes))
	l.nodes = append(l.nodes, listNode[T]{item: item})
	if list == len(l.bounds) {
		l.bounds = append(l.bounds, struct{ first, last int32 }{index, index})
		return
	}
	l.nodes[l.bounds[list].last].next, l.bounds[list].last = index, index
}

func (l *multiList[T]) last(list int) T { return l.nodes[l.bounds[list].last].item }

func (l *multiList[T]) iterate(list int) iter.Seq[T] {
	return func(yield func(T) bool) {
		for index := l.bounds[list].first; yield(l.nodes[index].item) && l.nodes[index].next != 0; {
			index = l.nodes[index].next
		}
	}
}
