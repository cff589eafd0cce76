"""FastAPI with SQLAlchemy's ORM: a sync route on psycopg and an async one on asyncpg."""

import os
from typing import Annotated

from fastapi import Depends, FastAPI
from sqlalchemy import create_engine, func, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

engine = create_engine(os.environ["SYNC_URL"], logging_name="writes", pool_pre_ping=True)
async_engine = create_async_engine(os.environ["ASYNC_URL"], logging_name="reads", pool_pre_ping=True)
app = FastAPI()


class Base(DeclarativeBase):
    pass


class Book(Base):
    __tablename__ = "book"
    id: Mapped[int] = mapped_column(primary_key=True)
    title: Mapped[str]


def sync_session():
    with Session(engine) as session:
        yield session


async def async_session():
    async with AsyncSession(async_engine) as session:
        yield session


@app.get("/reset")
def reset():
    Base.metadata.drop_all(engine)
    Base.metadata.create_all(engine)


@app.get("/add")
def add(title: str, session: Annotated[Session, Depends(sync_session)]):
    session.add(Book(title=title))
    session.commit()


@app.get("/count")
async def count(session: Annotated[AsyncSession, Depends(async_session)]):
    return {"books": await session.scalar(select(func.count(Book.id)))}
