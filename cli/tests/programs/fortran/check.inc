! The assertion of every test program.
      subroutine check(condition, what)
        logical, intent(in) :: condition
        character(len=*), intent(in) :: what
        if (.not. condition) then
          write (0, *) 'wrong: ', what
          error stop 1
        end if
      end subroutine
