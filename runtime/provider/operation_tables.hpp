// What it takes to stand behind libfabric's tables of C functions.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <exception>
#include <utility>

namespace berth::provider {

// Fills any place in such a table, for a call that this provider does not have.
struct Unsupported {
    template <class Result, class... Arguments>
    using Function = Result (*)(Arguments...);

    template <class Result, class... Arguments>
    // NOLINTNEXTLINE(google-explicit-constructor)
    constexpr operator Function<Result, Arguments...>() const {
        return [](Arguments...) { return static_cast<Result>(-FI_ENOSYS); };
    }
};
inline constexpr Unsupported kUnsupported;

// No exception crosses into libfabric. The only ones are for want of memory.
template <class Body>
[[gnu::always_inline]] inline auto guarded(Body body) noexcept -> decltype(body()) {
    try {
        return body();
    } catch (const std::exception&) {
        return static_cast<decltype(body())>(-FI_ENOMEM);
    }
}

// Each object derives from libfabric's structure, which starts with its fid.
template <class Object>
Object& object_of(const fid* handle) {
    return static_cast<Object&>(
        *reinterpret_cast<typename Object::Public*>(const_cast<fid*>(handle)));
}

constexpr fi_ops fid_operations(int (*close)(fid*),
                                int (*bind)(fid*, fid*, uint64_t) = kUnsupported,
                                int (*control)(fid*, int, void*) = kUnsupported) {
    return {sizeof(fi_ops), close, bind, control, kUnsupported};
}

// For an object that others point to, and that counts them in `users`.
template <class Object>
int close_if_unused(fid* handle) {
    auto& object = object_of<Object>(handle);
    if (object.users != 0) return -FI_EBUSY;
    delete &object;
    return 0;
}

// Counts as a user of an object for as long as it lives.
template <class Object>
class Use {
  public:
    Use() = default;
    explicit Use(Object& object) { set(object); }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() {
        if (object_ != nullptr) --object_->users;
    }

    // False if it already has one.
    bool set(Object& object) {
        if (object_ != nullptr) return false;
        object_ = &object;
        ++object.users;
        return true;
    }
    Object* get() const { return object_; }
    Object* operator->() const { return object_; }
    explicit operator bool() const { return object_ != nullptr; }

  private:
    Object* object_ = nullptr;
};

}  // namespace berth::provider
