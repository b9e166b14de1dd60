// Memory for a depth-first search: taken by moving a pointer, and given back when a scope ends.
#pragma once

#include <memory>

#include "database.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
#endif

namespace dots {

class Arena {
public:
    class Scope {
    public:
        explicit Scope(Arena& arena)
            : arena_(arena), used_(arena.used_), next_(arena.next_), end_(arena.end_) {}
        Scope(const Scope&) = delete;
        ~Scope() { arena_.used_ = used_, arena_.next_ = next_, arena_.end_ = end_; }

    private:
        Arena& arena_;
        size_t used_;
        char *next_, *end_;
    };

    template <class T>
    T* take(size_t count) {
        size_t bytes = (count * sizeof(T) + ALIGNMENT) & ~(ALIGNMENT - 1);
        if (bytes > size_t(end_ - next_)) next_block(bytes);
        ASAN_POISON_MEMORY_REGION(next_, bytes);
        ASAN_UNPOISON_MEMORY_REGION(next_, count * sizeof(T));
        next_ += bytes;
        return reinterpret_cast<T*>(next_ - bytes);
    }

    template <class T>
    T* zeros(size_t count) {
        return static_cast<T*>(
            std::memset(static_cast<void*>(take<T>(count)), 0, count * sizeof(T)));
    }

    void release_unused() { blocks_.resize(used_); }

private:
    static constexpr size_t ALIGNMENT = 32, BLOCK_BYTES = 1 << 22;
    struct alignas(ALIGNMENT) Cell {};
    struct Block {
        std::unique_ptr<Cell[]> cells;
        size_t bytes = 0;
    };

    __attribute__((noinline)) void next_block(size_t bytes) {
        if (used_ == blocks_.size()) blocks_.emplace_back();
        Block& block = blocks_[used_++];
        if (block.bytes < bytes) {
            block.bytes = std::max(bytes, BLOCK_BYTES);
            block.cells.reset();
            block.cells.reset(new Cell[block.bytes / ALIGNMENT]);
        }
        next_ = reinterpret_cast<char*>(block.cells.get());
        end_ = next_ + block.bytes;
    }

    std::vector<Block> blocks_;
    size_t used_ = 0;
    char *next_ = nullptr, *end_ = nullptr;
};

}  // namespace dots
